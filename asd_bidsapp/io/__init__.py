"""BIDS queries, readers of other pipelines' outputs, and this application's derivatives."""
