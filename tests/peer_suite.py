"""The verdict on a peer's own tests, when they are run against our classes.

A test function passes if none of its cases fails and at least one runs. The run fails if a function that is not listed
as an exception fails, if a listed one passes or no longer exists, or if fewer than 90% pass.
"""

from collections import defaultdict

import pytest

LEAST_SHARE = 0.9


class Verdict:
    """A plugin. `name_of` names the function of a test case, as `exceptions` does with the reason for each."""

    def __init__(self, peer, exceptions, name_of):
        self._peer, self._exceptions, self._name_of, self._outcomes = peer, exceptions, name_of, defaultdict(set)

    def judge(self, outcomes, is_whole=True):
        """The functions that pass, and what is wrong with the run besides its unexpected failures."""
        listed = self._exceptions.keys()
        passed = {function for function, seen in outcomes.items() if "passed" in seen and "failed" not in seen}
        faults = [f"{function} passes, so take it off the list" for function in sorted(passed & listed)]
        if is_whole:
            faults += [f"{function} is listed but did not run" for function in sorted(listed - outcomes.keys())]
            if len(passed) < LEAST_SHARE * len(outcomes):
                faults.append(f"fewer than {LEAST_SHARE:.0%} pass")
        return passed, faults

    def pytest_itemcollected(self, item):
        # Reports name no file for tests outside the project.
        item.user_properties.append(("function", function := self._name_of(item)))
        if reason := self._exceptions.get(function):
            # Some cases of a function may pass, so the verdict is on all of them together.
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))

    def pytest_runtest_logreport(self, report):
        function = dict(report.user_properties)["function"]
        if report.failed or (report.skipped and hasattr(report, "wasxfail")):
            self._outcomes[function].add("failed")
        elif report.when == "call" or report.skipped:
            self._outcomes[function].add(report.outcome)

    def pytest_sessionfinish(self, session):
        is_worker = hasattr(session.config, "workerinput")
        if not is_worker and self.judge(self._outcomes, not session.config.option.keyword)[1]:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter, config):
        passed, faults = self.judge(self._outcomes, not config.option.keyword)
        terminalreporter.write_line(f"{len(passed)} of {self._peer}'s {len(self._outcomes)} test functions pass")
        for fault in faults:
            terminalreporter.write_line(fault, red=True)
