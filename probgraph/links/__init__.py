"""The model of the edges themselves. docs/links.md has its equations."""
