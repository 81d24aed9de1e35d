"""The study format: a directory of plain files, with a subdirectory for each slide and analysis."""

from acinus.study.reader import Study, open_study
from acinus.study.records import ClassArea, ResultRecord
from acinus.study.slide_result import SlideResult
from acinus.study.writer import StudyWriter

__all__ = ["ClassArea", "ResultRecord", "SlideResult", "Study", "StudyWriter", "open_study"]
