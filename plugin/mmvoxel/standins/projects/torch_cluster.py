from ..packages.torch_cluster import TORCH_CLUSTER
from ..project import Project

PROJECT = Project("torch_cluster", packages=(TORCH_CLUSTER,))
