"""Recognises attention in a graph of plain ops, by what it computes. Nothing here changes the graph."""
