"""Joins the lines that a model predicted in each frame of a drive into one map."""

from __future__ import annotations

import math
from typing import Iterator, Sequence

import numpy as np
from shapely.geometry import LineString, MultiPoint

from ..data.datasets.custom.joining import join_pieces
from ..data.polylines import AREA_CLASSES, DIRECTED_CLASSES, resample, segments, with_dims
from ..data.shapes import vertices
from .drive import Drive, tree_of

DOUBT = 1.0  # so many more frames vote against every line, so that one glimpse makes none
LEAST_COSINE = 0.5  # a predicted line at a wider angle to a walk is another line
MEMORY = 15  # steps. At a fork, the lines that a walk has followed so far decide its way.
RING_POINTS = 64


class Tracer:
    """Walks along a class's lines, a metre at a time. Each metre of each line is a vote. A vertex
    is the mean of the votes beside it, and the next one is sought where their lines lead."""

    def __init__(self, drive: Drive, name: str, score_thr: float, reach: float) -> None:
        self.score_thr, self.reach, self.is_directed = score_thr, reach, name in DIRECTED_CLASSES
        lines, scores, frames = zip(*drive.found[name])
        self.votes = votes = segments(lines, 1.0)
        _, firsts, cells = np.unique(votes.middles.round(), return_index=True, return_inverse=True)
        places, frames = votes.middles[firsts], np.take(frames, votes.lines)
        self.shares = drive.weights(frames, places[cells]) / (drive.seen(places)[cells] + DOUBT)
        self.shares *= np.take(scores, votes.lines) * abs(votes.steps)
        # Walks start from each cell's best vote, on long lines first. A line may span two cells.
        totals = np.bincount(cells, self.shares)[cells]
        lengths = np.bincount(cells, self.shares * np.bincount(votes.lines)[votes.lines])[cells]
        order = np.lexsort([-self.shares, cells, -lengths / totals.clip(min=score_thr)])
        is_first = np.diff(cells[order], prepend=-1) != 0
        self.seeds = order[is_first & (totals[order] > score_thr / 2)]
        self.tree, self.radius = tree_of(votes.middles), np.hypot(1, 1.5 * reach)
        self.holders = np.full(len(cells), np.nan, complex)  # the vertex that last took each vote

    def _walk(self, place: complex, heading: complex, sense: int) -> Iterator[list[float]]:
        """Yields x, y, z and the share of new votes, which is infinite where it meets a line."""
        votes, followed = self.votes, np.zeros(self.votes.lines[-1] + 1, np.uint8)
        for _ in range(len(votes.lines)):  # no walk is longer
            near = np.array(self.tree.query_ball_point([place.real, place.imag], self.radius), int)
            cosines = np.cos(np.angle(votes.steps[near] / heading))
            is_alike = (cosines * sense if self.is_directed else abs(cosines)) > LEAST_COSINE
            near, cosines = near[is_alike], cosines[is_alike]
            offsets, lines, aside = (votes.middles[near] - place) / heading, votes.lines[near], 0.0
            shares = self.shares[near] * (1 - abs(offsets.real)).clip(min=0)
            for _ in range(3):
                closeness = np.exp(-2 * ((offsets.imag - aside) / self.reach) ** 2)
                weights = shares * closeness * cosines**2 * (1 + followed[lines])
                weights /= weights.sum() or 1
                aside = weights @ offsets.imag
            is_beside, place = abs(offsets.imag - aside) < self.reach, place + 1j * heading * aside
            if shares[is_beside].sum() < self.score_thr / 2:
                return
            height, held = weights @ votes.heights[near], (self.holders[near] - place) / heading
            meets = (abs(held.real) < 0.8) & (abs(held.imag) < self.reach / 4)
            if weights[meets].sum() > 0.3:
                met = self.holders[near[np.argmax(weights * meets)]]
                yield [met.real, met.imag, height, np.inf]
                return
            is_new = np.isnan(held) | (abs(held + 1) < 0.5)  # or just passed
            yield [place.real, place.imag, height, shares[is_beside & is_new].sum()]
            is_taken = is_beside & (abs(offsets.real) < 0.6)
            self.holders[near[is_taken]] = place
            followed[lines[is_taken]] = followed[lines[is_taken]].clip(max=MEMORY) + 1
            signs = np.where(cosines > 0, 1, -1)
            after = (near + signs) % len(votes.lines)
            ahead = votes.middles[after] - votes.middles[near]
            ahead = np.where(votes.lines[after] == lines, ahead, signs * votes.steps[near])
            heading = np.exp(1j * np.angle(weights @ ahead))
            place += heading

    def lines(self) -> Iterator[np.ndarray]:
        for seed in (each for each in self.seeds if np.isnan(self.holders[each])):
            heading = np.exp(1j * np.angle(self.votes.steps[seed]))
            path = list(self._walk(self.votes.middles[seed], heading, 1))
            if path and path[0][3] < np.inf and not _is_ring(path):
                path[:0] = list(self._walk(complex(*path[0][:2]) - heading, -heading, -1))[::-1]
            sure = [at for at, vertex in enumerate(path) if vertex[3] >= self.score_thr]
            if sum(path[at][3] < np.inf for at in sure) >= 3:
                path = path[sure[0] : sure[-1] + 1]
                yield np.array([*path[:-1], path[0]] if _is_ring(path) else path)[:, :3]


def _is_ring(path: Sequence[Sequence[float]]) -> bool:
    return len(path) > 6 and math.dist(path[0][:2], path[-1][:2]) < 1.5


def _mean_ring(rings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of rings that may start anywhere and turn either way."""
    forwards = np.add.outer(range(RING_POINTS), range(RING_POINTS + 1)) % RING_POINTS
    turned = rings[:, np.vstack([forwards, forwards[:, ::-1]])]
    best = ((turned - rings[weights.argmax()]) ** 2).sum((2, 3)).argmin(1)
    return np.average(turned[range(len(rings)), best], 0, weights)


def _areas(drive: Drive, name: str, score_thr: float) -> Iterator[np.ndarray]:
    """Outlines that mostly overlap the best one are of one area. Those that touch stay apart."""
    lines, scores, frames = zip(*drive.found[name])
    rings = resample([with_dims(np.vstack([x, x[:1]]), 3) for x in lines], RING_POINTS + 1)
    hulls, places = [MultiPoint(x[:, :2]).convex_hull for x in lines], rings @ [1, 1j, 0]
    centres, rows, areas = places.mean(1), np.array(frames), np.array([x.area for x in hulls])
    shares = drive.weights(rows, centres) * scores / (drive.seen(centres) + DOUBT)
    wholeness = (drive.weights(rows, places.T).min(0) + 1e-3) * shares  # low if the range cut it
    tree, is_free = tree_of(centres), (shares > 0) & (areas > 0.25)
    for best in (at for at in np.argsort(-wholeness, kind="stable") if is_free[at]):
        near = (x for x in tree.query_ball_point(tree.data[best], hulls[best].length) if is_free[x])
        group = [x for x in near if (hulls[best] & hulls[x]).area > 0.4 * min(areas[[best, x]])]
        is_free[group] = False
        if shares[group].sum() >= score_thr:
            yield _mean_ring(rings[group], wholeness[group])


def fuse(drive: Drive, score_thr: float, merge_distance: float) -> dict[str, list[np.ndarray]]:
    fused = {}
    for name, found in sorted(drive.found.items()):
        # A model's rings never quite close, and some maps draw a crossing as its two edges.
        is_round = (math.dist(x[0], x[-1]) < LineString(x).length / 2 for x, _, _ in found)
        if AREA_CLASSES.search(name) and sum(is_round) > len(found) / 2:
            lines = _areas(drive, name, score_thr)
        else:
            lines = Tracer(drive, name, score_thr, merge_distance).lines()
        dims = min(line.shape[1] for line, _, _ in found)
        simple = [vertices(LineString(x[:, :dims]).simplify(0.02)).round(3) for x in lines]
        fused[name] = join_pieces(simple, name in DIRECTED_CLASSES)
    return fused
