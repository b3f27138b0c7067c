"""What is wrong with a cloud or a dataset, and pictures of them."""
