"""Horovod's interface for PyTorch, on rondo.Communicator. rondo.torch exports its names."""
