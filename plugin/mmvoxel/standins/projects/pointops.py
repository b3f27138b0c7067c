from ..packages.pointops import POINTOPS
from ..project import Project

PROJECT = Project("pointops", packages=(POINTOPS,), needs_gpu=True)
