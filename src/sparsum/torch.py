"""Sparsum functions as operations of `torch.autograd`. Importing this needs torch."""
