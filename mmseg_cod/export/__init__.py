"""From a trained model to the inference network, and from that to a graph."""
