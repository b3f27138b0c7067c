"""TorchSparse 2.1. A cell is the sample and then x, y, z, divided by the tensor's stride."""
