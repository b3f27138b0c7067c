"""PCGFormer, a lossy codec for surfaces. Its trained model must rebuild a shape that it never saw.

Run as a script, this file puts a mesh through the model, since the project's own scripts also need
MPEG's coder and PyTorch3D.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Iterator

import numpy as np
import torch

if TYPE_CHECKING:
    from write_published import Row, Run

TITLE, REPOSITORY, COMMIT, TARGET = "PCGFormer", "3dpcc/PCGFormer", "1023cd0", "MinkowskiEngine"
INPUTS = "the Stanford bunny, as an OBJ file of triangles"
WEIGHTS = "ckpt_pretrain/r04_0.6bpp/epoch_last.pth"
SIDE, SAMPLES_PER_TRIANGLE = 128, 30
LEAST_SHARE = 0.9  # of the voxels that must come back in exactly their places


def measure(run: Run) -> Iterator[Row]:
    from write_published import Row

    ours, control = json.loads(run.python(__file__, *run.inputs).splitlines()[-1])
    assert ours["share"] >= LEAST_SHARE > control["share"], (ours, control)
    yield Row(
        what=f"Share of the Stanford bunny's {ours['voxels']:,} voxels that it rebuilds",
        expected=f"At least {LEAST_SHARE:.0%} (our bound), at about 0.6 bits a point (its name)",
        ours=f"{ours['share']:.1%}, with features of {ours['rate']:.3f} bits a point",
        control=f"{control['share']:.1%}, with z fastest in the kernels of size 2",
    )


def _voxels(mesh: Path) -> torch.Tensor:
    lines = [each.split() for each in mesh.read_text().splitlines()]
    corners = np.array([each[1:4] for each in lines if each[:1] == ["v"]], float)
    faces = [[int(x.split("/")[0]) - 1 for x in each[1:]] for each in lines if each[:1] == ["f"]]
    shares = np.random.default_rng(0).dirichlet(np.ones(3), (len(faces), SAMPLES_PER_TRIANGLE))
    points = (shares @ corners[faces]).reshape(-1, 3) - corners.min(0)
    return torch.from_numpy(np.unique(np.round(points / points.max() * (SIDE - 1)), axis=0)).int()


def _knn_points(centres: torch.Tensor, points: torch.Tensor, *rest: int) -> tuple[object, ...]:
    """PyTorch3D's function, for one cloud. It is scipy's, so only the sparse layers are ours."""
    from scipy.spatial import KDTree

    _, rows = KDTree(points[0].cpu()).query(centres[0].cpu(), rest[-1])
    return None, torch.from_numpy(rows)[None].to(points.device), None


@torch.no_grad()
def _rebuild(mesh: Path) -> Iterator[dict[str, float]]:
    ops = sys.modules["pytorch3d.ops"] = SimpleNamespace(knn_points=_knn_points)
    sys.modules["pytorch3d"] = SimpleNamespace(ops=ops)
    import MinkowskiEngine as ME
    from pcc_model import PCCModel

    cells, model = ME.utils.batched_coordinates([_voxels(mesh)]), PCCModel().cuda().eval()
    state = torch.load(WEIGHTS, map_location="cpu")["model"]
    faulty = {
        name: x.view(2, 2, 2, -1).transpose(0, 2).reshape(x.shape)
        for name, x in state.items()
        if name.endswith(".kernel") and x.dim() == 3 and len(x) == 8
    }
    for weights in (state, {**state, **faulty}):
        model.load_state_dict(weights)
        x = ME.SparseTensor(torch.ones(len(cells), 1), cells, device="cuda")
        results = model(x, training=False)
        given, rebuilt = (set(map(tuple, each.tolist())) for each in (cells, results["out"].C))
        assert len(rebuilt) == len(given)
        rate = -float(results["likelihood"].log2().sum()) / len(given)
        yield dict(voxels=len(given), share=len(given & rebuilt) / len(given), rate=rate)


if __name__ == "__main__":
    print(json.dumps(list(_rebuild(Path(sys.argv[1])))))
