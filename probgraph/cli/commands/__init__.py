"""One file per command. A new one is listed in `probgraph.cli`."""
