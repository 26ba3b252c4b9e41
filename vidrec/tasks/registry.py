"""The implementation of each value of the setting `task`."""

from vidrec.tasks.base import Task
from vidrec.tasks.clips.task import ClipTask
from vidrec.tasks.recordings.task import RecordingTask

_TASKS: dict[str, Task] = {"clips": ClipTask(), "recordings": RecordingTask()}


def get_task(name: str) -> Task:
    return _TASKS[name]
