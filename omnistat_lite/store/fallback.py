"""Fallback data folders on a node's temporary disks, and joining them to the job's own folder."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pwd
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from omnistat_lite.errors import OmnistatError, warn
from omnistat_lite.job.ending import may_still_run
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import NO_FOLDER, JobFolder, Recording, survey
from omnistat_lite.job.signposts import FALLBACK_PREFIX, Signpost, signposts_in
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.journal.segment import list_segments
from omnistat_lite.process import short_hostname, within
from omnistat_lite.store.scratch import temporary_folders

_PATIENCE_SECONDS = 2.0  # the data folder may still be stalled
_UNSEEN = "Part of this job's record is in {}, which cannot be read from here, so its samples may be missing."
_BREAKS_OFF = (
    "This job's record breaks off without an end. If the data folder had stalled, the rest is in {} on {}."
)


def journals_of(recording: Recording) -> list[Path]:
    """The journals of the recording's own folder, and of every other folder that holds a part of it."""
    if recording.other_parts is None:
        _join(recording)
    return [folder.journal for folder in (recording.folder, *(recording.other_parts or ()))]


def profiles_of(recordings: Iterable[Recording]) -> ProfileReader:
    return ProfileReader(journal.parent for each in recordings for journal in journals_of(each))


def joined(recordings: Sequence[Recording]) -> list[Recording]:
    """The recordings, each once and with all its parts. A fallback folder beside its job is such a part."""
    copies = [each for each in recordings if each.job.continues]
    parts: list[JobFolder] = []
    whole = []
    for recording in sorted(recordings, key=lambda each: bool(each.job.continues)):
        if recording.folder not in parts:
            _join(recording, copies)
            parts += recording.other_parts or ()
            whole.append(recording)
    return sorted(_without_duplicates(whole), key=lambda each: each.job.start_ms)


def _without_duplicates(recordings: Iterable[Recording]) -> list[Recording]:
    """One folder for each recording. A copy may have been taken while the job ran, so the fullest counts."""
    alike = defaultdict(list)
    for each in recordings:
        alike[each.job.id, each.job.user, each.job.cluster, each.job.launched_ms].append(each)
    return [max(same, key=_fullness) if len(same) > 1 else same[0] for same in alike.values()]


def _fullness(recording: Recording) -> tuple[int, bool, int]:
    """The key by which copies rank. Between equals the shorter name wins, as a copy's is usually longer."""
    folder = recording.folder
    size = sum(segment.stat().st_size for segment in list_segments(folder.journal))
    return size, recording.job.end_ms is not None, -len(folder.path.name)


def with_all_parts(data: Path, recordings: Sequence[Recording]) -> list[Recording]:
    """A data folder's recordings, joined, and those that it did not take, oldest first."""
    every = [*joined(recordings), *in_fallbacks(data, recordings)]
    warn_of_unseen(every)
    return sorted(every, key=lambda each: each.job.start_ms)


def refresh(recording: Recording) -> None:
    """Take in what has become of a job that was running."""
    recording.job = recording.folder.load()
    _join(recording)


def warn_of_unseen(recordings: Iterable[Recording]) -> None:
    for job, place in ((each.job, place) for each in recordings for place in each.unseen_parts):
        warn(f"part of job {job.id} is in {place}, which cannot be read from here")


def in_fallbacks(data: Path, known: Sequence[Recording] = ()) -> list[Recording]:
    """Your recordings that were meant for the data folder `data`, and of which it took nothing."""
    found = [
        each
        for each in _in_temporary_folders(temporary_folders(), os.geteuid())
        if _meant_for(each.folder) == data and not any(_is_part_of(each, other) for other in known)
    ]
    return joined(found)


def lasting_facts(recording: Recording) -> Job:
    """The recording's facts, without the notes on what cannot be seen from here."""
    starts = tuple(note.partition("{")[0] for note in (_UNSEEN, _BREAKS_OFF))
    notes = [note for note in recording.job.notes if not note.startswith(starts)]
    return replace(recording.job, notes=notes, continues=None)


def _join(recording: Recording, copies: Sequence[Recording] = ()) -> None:
    """Give a recording its other parts, the latest facts of any of them, and a note on what is unseen."""
    folder, job = recording.folder, recording.job
    recording.other_parts, recording.unseen_parts = [], []
    if folder == NO_FOLDER or job.whole_nodes_only:
        return
    signposts, home = signposts_in(folder.path), _home_of(recording)
    if job.end_ms and not signposts and not home and not copies:
        return
    owner = _user_of(recording)
    parents = [*temporary_folders(), *job.temporary_folders]
    found = [
        *copies,
        *_in_temporary_folders(parents, owner),
        *_at_home(home),
        *_brought_along(folder, signposts),
    ]
    others = {
        each.folder.path.resolve(): each
        for each in found
        if _is_part_of(each, recording) and _owner_of(each.folder.path) == owner
    }
    others.pop(folder.path.resolve(), None)
    parts = [recording, *others.values()]
    recording.other_parts = [each.folder for each in others.values()]

    segments = {segment.name for each in parts for segment in list_segments(each.folder.journal)}
    signposts += [post for each in others.values() for post in signposts_in(each.folder.path)]
    paths = {str(each.folder.path) for each in parts}
    unseen = [f"{p.path} on {p.host}" for p in signposts if p.segment not in segments and p.path not in paths]
    if home and all(map(_home_of, parts)):
        unseen.append(str(home))
    recording.unseen_parts = list(dict.fromkeys(unseen))
    latest = max((each.job for each in parts), key=lambda j: (j.end_ms or 0, j.start_ms, j.signal_ms or 0))
    notes = [*latest.notes, *map(_UNSEEN.format, recording.unseen_parts)]
    if not unseen and not others and _may_go_on_elsewhere(recording):
        pattern = os.path.join(job.temporary_folders[0], f"{FALLBACK_PREFIX}*")
        notes.append(_BREAKS_OFF.format(pattern, job.supervisor_host))
    recording.job = replace(latest, continues=job.continues, notes=list(dict.fromkeys(notes)))


def _may_go_on_elsewhere(recording: Recording) -> bool:
    """Whether the record may go on out of sight.

    A folder that has stalled takes no signpost, and looks like that of a job that was killed.
    """
    job = recording.job
    if job.end_ms or job.signal_ms or not job.temporary_folders or job.supervisor_host == short_hostname():
        return False
    written = [segment.stat().st_mtime for segment in list_segments(recording.folder.journal)]
    return not may_still_run(job, max([job.start_ms / 1000, *written]))


def _home_of(recording: Recording) -> Path | None:
    """The folder that has the earlier part, if the recording is in a fallback folder."""
    folder, job = recording.folder, recording.job
    if job.continues or job.supervisor_host:
        return Path(job.continues) if job.continues else None
    # An earlier release does not say so, but wrote nothing except `fallback.*` to such a folder.
    names = [segment.name for segment in list_segments(folder.journal)]
    data = _meant_for(folder) if names and all(name.startswith("fallback.") for name in names) else None
    return None if data == folder.path.parent else data


def _at_home(home: Path | None) -> list[Recording]:
    with contextlib.suppress(OSError):
        if home:
            return within(_PATIENCE_SECONDS, lambda: survey(home)[0])
    return []


def _brought_along(folder: JobFolder, signposts: list[Signpost]) -> Iterator[Recording]:
    """The fallback folders that were copied into the data folder, under whatever name."""
    data = folder.path.resolve().parent
    for name in (glob.escape(os.path.basename(post.segment)) for post in signposts):
        for depth in ("*", f"{FALLBACK_PREFIX}*/*"):
            with contextlib.suppress(OSError, ValueError):
                for segment in data.glob(f"{depth}/journal/{name}"):
                    yield from survey(segment.parents[1])[0]


def _meant_for(folder: JobFolder) -> Path | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if folder.facts.is_file():
            return Path(json.loads(folder.facts.read_bytes())["settings"]["victoria_datadir"])
    return None


def _is_part_of(one: Recording, other: Recording) -> bool:
    """Whether two folders hold one recording. Nodes that share one each began it at their own moment."""
    a, b = one.job, other.job
    if a.user != b.user or a.scheduler_id != b.scheduler_id:
        return False
    homes = {Path(each.job.continues or each.folder.path).name for each in (one, other)}
    return a.launched_ms == b.launched_ms or bool(
        a.shared_by and a.shared_by == b.shared_by and len(homes) == 1
    )


def _user_of(recording: Recording) -> int | None:
    """The job's user. Where this machine does not know the name, the folder's owner stands in."""
    try:
        return pwd.getpwnam(recording.job.user).pw_uid
    except (KeyError, ValueError):
        return _owner_of(recording.folder.path.resolve())


def _owner_of(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return path.lstat().st_uid
    return None


def _in_temporary_folders(parents: Iterable[str], owner: int | None) -> Iterator[Recording]:
    for parent in dict.fromkeys(parents):
        with contextlib.suppress(OSError, ValueError):
            for data in sorted(Path(parent).glob(f"{FALLBACK_PREFIX}*")):
                with contextlib.suppress(OSError, OmnistatError):
                    if _owner_of(data) == owner:  # anyone may write here
                        yield from survey(data)[0]
