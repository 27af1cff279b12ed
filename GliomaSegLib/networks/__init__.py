"""Network definitions and the two back ends that run them."""
