"""What a project needs installed, as its files tell, and installing it. None of them is run."""
