"""What differs between classifying images and segmenting them: answers, tables and galleries."""

from ovnni.tasks.classify import CLASSIFY
from ovnni.tasks.segment import SEGMENT

TASKS = {task.name: task for task in (CLASSIFY, SEGMENT)}
