"""Fitting the methods' models to labelled cases."""
