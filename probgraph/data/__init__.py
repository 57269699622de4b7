"""The temporal graph, and the ways into and out of it."""
