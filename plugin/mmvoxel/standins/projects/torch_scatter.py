from ..packages.torch_scatter import TORCH_SCATTER
from ..project import Project

PROJECT = Project("torch_scatter", packages=(TORCH_SCATTER,))
