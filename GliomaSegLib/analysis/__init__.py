"""From a mask to an answer: comparison, measurements and follow-up."""
