"""The callback interface through which long-running functions report to their caller.

Every `acinus.api` module imports this one, so `logging`, which is slow to import, is imported on first use.
"""

LOGGER_NAME = "acinus"


class Progress:
    """Receives progress updates and messages. Pass a subclass's instance as a function's `progress`.

    This base class sends notes and warnings to the logger "acinus", and ignores updates and failures.
    """

    def update(self, task: str, fraction: float) -> None:
        """Report how much of a task is complete.

        Args:
            task: A short description, which is the same in every update of one task.
            fraction: The completed fraction, from 0 to 1. The task ends at 1.
        """

    def note(self, message: str) -> None:
        """Report information that needs no action.

        Args:
            message: The text to show.
        """
        import logging

        logging.getLogger(LOGGER_NAME).info(message)

    def warn(self, message: str) -> None:
        """Report a condition that may affect the result.

        Args:
            message: The text to show.
        """
        import logging

        logging.getLogger(LOGGER_NAME).warning(message)

    def fail(self, message: str) -> None:
        """Report that one item of a batch failed. The batch continues, and raises an error at its end.

        Args:
            message: The error's text, which names the item.
        """
