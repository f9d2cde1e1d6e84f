"""The layers of neural networks: activations, convolutions, pools, norms, attention, RNNs."""
