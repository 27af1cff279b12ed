"""Scoring methods on labelled cases."""
