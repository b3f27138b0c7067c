"""A run's folder. It holds one run's checkpoints at a time, and no run's files are lost."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from ..errors import OutputError
from ..io.files import replacing, writing
from ..safe_pickle import damaged_record

CONFIG_HEADER = "# The config of the run in this folder, as mmvoxel read it.\n"
_SOUND = ".sound."  # before the name of the last checkpoint whose weights took a good step
_POINTERS = ("last_checkpoint", "latest.pth")  # with which the runners name the latest one
_RESULTS = ("results.json", "results_gt.json", "tf_logs")


def is_saved_config(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(CONFIG_HEADER.encode())


class _Saved(NamedTuple):
    step: int  # an epoch or an iteration
    path: Path
    best_by: str | None  # the metric, for a best checkpoint


class WorkDir:
    """Checkpoints go under `out_dir`, named by `template`."""

    def __init__(self, path: str, out_dir: str | None, template: str | None) -> None:
        self.path = Path(os.path.abspath(path))
        out = Path(os.path.abspath(out_dir or path))
        self._checkpoints = self.path if out == self.path else out / self.path.name
        self._folders = sorted({self.path, self._checkpoints})
        self._pointers = [folder / name for folder in self._folders for name in _POINTERS]
        templates = filter(None, ("epoch_{}.pth", "iter_{}.pth", template))
        names = (r"(\d+)".join(map(re.escape, re.split("{.*?}", each))) for each in templates)
        self._name = re.compile(f"(?:best_(.+?)_)?(?:{'|'.join(names)})")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when this process ends, however it ends."""
        path = self.path / ".lock"
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            path.touch()
        with open(path, "w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # any other is from a file system without locks
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise OutputError(
                        f"another run is training in {self.path}; stop it, or change --work-dir"
                    ) from None
            try:
                self._own_out_dir()
                yield
            finally:
                path.unlink(missing_ok=True)

    def _own_out_dir(self) -> None:
        """The runners name the folder in `out_dir` after the last part of the work folder alone."""
        if self._checkpoints == self.path:
            return
        note = self._checkpoints / ".work_dir"
        owner = os.fsdecode(note.read_bytes()) if note.exists() else ""
        if os.path.isdir(owner) and not _is_same(owner, self.path):
            raise OutputError(
                f"{self._checkpoints} holds the checkpoints of the run in {owner}; give --work-dir "
                "another last part, or change the checkpoint hook's out_dir"
            )
        with replacing(note) as partial:
            partial.write_bytes(os.fsencode(self.path))

    def _saved(self) -> list[_Saved]:
        """Oldest first."""
        paths = (path for folder in self._folders for path in folder.glob("*"))
        matches = ((path, self._name.fullmatch(path.name)) for path in paths)
        return sorted(
            _Saved(int(match[match.lastindex or 0]), path, match[1])
            for path, match in matches
            if match
        )

    def _regular(self) -> list[_Saved]:
        """Newest first. A best checkpoint may lack the optimizer's state."""
        return [each for each in reversed(self._saved()) if not each.best_by]

    def latest_checkpoint(self) -> tuple[str | None, list[Path]]:
        """The newest that is whole, and the damaged ones that are newer."""
        damaged: list[Path] = []
        for each in self._regular():
            if _is_whole(each.path):
                return str(each.path), damaged
            damaged.append(each.path)
        return None, damaged

    def _kept_sound(self) -> list[Path]:
        return list(self._checkpoints.glob(f"{_SOUND}*"))

    def _keep_as_sound(self, path: Path) -> None:
        """Gives it a second, hidden name, so that it outlasts the runner's rotation."""
        earlier, link = self._kept_sound(), self._checkpoints / f"{_SOUND}{path.name}"
        if link in earlier:
            return
        with replacing(link) as partial:
            try:
                os.link(path, partial)
            except OSError:  # some network file systems have no links
                shutil.copyfile(path, partial)
        for each in earlier:
            each.unlink()

    def keep_latest_as_sound(self) -> None:
        for latest in self._regular()[:1]:
            self._keep_as_sound(latest.path)

    def forget_sound(self) -> None:
        for path in self._kept_sound():
            path.unlink()

    def show_sound(self) -> Path | None:
        """Gives the last sound checkpoint its own name back, in place of the hidden one."""
        shown = None
        for link in self._kept_sound():
            shown = link.with_name(link.name[len(_SOUND) :])
            link.replace(shown)
        self.forget_sound()  # renaming does nothing if both names are there
        return shown

    def roll_back(self, resumed: str | None) -> str:
        """After divergence, makes the last sound checkpoint the latest again. Says what it did."""
        kept = self.show_sound() or resumed
        said = f" The last sound checkpoint is {kept}." if kept else " No checkpoint is sound."
        if _is_same(kept, resumed):
            said = f" It resumed from {resumed}, which stays."
        step = next((x.step for x in self._saved() if _is_same(x.path, kept)), -1)
        later = [each.path for each in self._saved() if each.step > step]
        if not later:
            return said
        aside = self._set_aside([*later, *filter(os.path.lexists, self._pointers)], "")
        return f"{said} The later ones were moved to {aside}."

    def _left_behind(self, resumed: _Saved, is_latest: bool) -> list[Path]:
        """Checkpoints past the resumed one, and best ones that were beaten."""
        saved = self._saved()
        past = [x for x in saved if x.step > resumed.step and not (is_latest and x.best_by)]
        best = {x.best_by: x for x in saved if x.best_by and x not in past and _is_whole(x.path)}
        beaten = [x for x in saved if x.best_by and x not in (*past, *best.values(), resumed)]
        pointers = self._pointers if past else []
        return [*(each.path for each in sorted(past + beaten)), *pointers]

    def _earlier_run(self) -> list[Path]:
        saved = [each.path for each in self._saved()]
        if not saved:
            return []
        results = [folder / name for folder in self._folders for name in _RESULTS]
        return [*saved, *self._pointers, *results, *filter(is_saved_config, self.path.glob("*.py"))]

    def claim(
        self,
        config_file: str,
        config_text: Callable[..., str],
        resumed: str | None,
        load_from: str | None,
    ) -> Path | None:
        """Moves aside what is not this run's, and saves its config. Returns where that went."""
        for folder, suffix in itertools.product(self._folders, ("pth", "py")):
            for partial in folder.glob(f".*.{suffix}.*.partial"):
                partial.unlink()
        own = next((x for x in self._saved() if resumed and _is_same(x.path, resumed)), None)
        is_latest = bool(own) and _is_same(self.latest_checkpoint()[0], resumed)
        if not is_latest:  # a run that was stopped as it diverged has no other sound one
            self.show_sound()
        moved = self._left_behind(own, is_latest) if own else self._earlier_run()
        saved_config = self.path / f"{Path(config_file).stem}.py"
        is_users_own = _is_same(saved_config, config_file) and not is_saved_config(saved_config)
        if saved_config.is_file() and not is_users_own:
            is_current = saved_config.read_bytes() == config_text().encode()
            if not is_current:
                moved.append(saved_config)
        moved = [each for each in dict.fromkeys(moved) if os.path.lexists(each)]
        first_weights = next((x for x in moved if _is_same(x, load_from)), None)
        aside = self._set_aside(moved, config_file)
        changed = {"load_from": str(aside / first_weights.name)} if aside and first_weights else {}
        if not is_users_own:
            with replacing(saved_config) as partial:
                partial.write_text(config_text(**changed), encoding="utf-8")
        if own and not self._kept_sound():  # or rotation could remove it before any good step
            self._keep_as_sound(own.path)
        return aside

    def _set_aside(self, paths: list[Path], in_use: str) -> Path | None:
        """Oldest first, so that a kill in between leaves the earlier run able to resume."""
        if not paths:
            return None
        folders = (self._checkpoints / f"earlier_run_{number}" for number in itertools.count(1))
        folder = next(each for each in folders if not each.exists())
        with writing(folder):
            folder.mkdir(parents=True)
            for path in paths:
                transfer = shutil.copy if _is_same(path, in_use) else shutil.move
                transfer(str(path), folder / path.name)
        return folder

    def best_checkpoints(self) -> tuple[list[Path], int]:
        """Those that are here, and the step of the newest."""
        best = [each for each in self._saved() if each.best_by]
        return [each.path for each in best], best[-1].step if best else -1


def _is_whole(path: Path) -> bool:
    return zipfile.is_zipfile(path) and not damaged_record(path)


def _is_same(first: str | Path | None, second: str | Path | None) -> bool:
    return bool(first and second and os.path.realpath(first) == os.path.realpath(second))
