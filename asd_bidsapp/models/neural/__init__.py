"""Autoencoder-pretrained networks and their training loop. Only training imports PyTorch."""
