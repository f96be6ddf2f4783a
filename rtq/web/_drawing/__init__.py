"""Geometry for the graph, the timeline and the charts. Templates turn it into SVG."""
