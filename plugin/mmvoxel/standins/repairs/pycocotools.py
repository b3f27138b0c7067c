import importlib
import operator
import re
from types import ModuleType

from ..repair import Repair


@Repair("pycocotools", beside="mmdet<2.12")
def act_as_mmpycocotools(pycocotools: ModuleType) -> None:
    """Adds the version and the names of OpenMMLab's fork, which no longer builds."""
    if hasattr(pycocotools, "__version__"):
        return
    vars(pycocotools).update(__version__="12.0.3")
    coco = importlib.import_module("pycocotools.coco").COCO
    for name in ("getAnnIds", "getCatIds", "getImgIds", "loadAnns", "loadCats", "loadImgs"):
        setattr(coco, re.sub("([A-Z])", r"_\1", name).lower(), getattr(coco, name))
    coco.img_ann_map = property(operator.attrgetter("imgToAnns"))
    coco.cat_img_map = property(operator.attrgetter("catToImgs"))
