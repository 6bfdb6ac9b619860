"""A pymesos executor that runs each task's `data` as a shell script, and echoes messages.

A task's last update carries its output as `data`, and the executor's pid as a label.
"""

import os
import subprocess
import threading
import time
from typing import Any

from pymesos import MesosExecutorDriver, decode_data, encode_data

Message = dict[str, Any]


def report(driver: MesosExecutorDriver, status: Message) -> None:
    """pymesos raises while the agent is away, and leaves the next try to its caller."""
    while True:
        try:
            driver.sendStatusUpdate(status)
            return
        except (RuntimeError, OSError):
            time.sleep(0.1)


class Executor:
    """pymesos names the callbacks."""

    def __init__(self) -> None:
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    def launchTask(self, driver: MesosExecutorDriver, task: Message) -> None:
        script = decode_data(task["data"])
        child = subprocess.Popen(script, shell=True, stdout=subprocess.PIPE)
        self.children[task["task_id"]["value"]] = child
        arguments = (driver, task["task_id"], child)
        threading.Thread(target=self.follow, args=arguments, daemon=True).start()

    def follow(
        self,
        driver: MesosExecutorDriver,
        task_id: Message,
        child: subprocess.Popen[bytes],
    ) -> None:
        report(driver, {"task_id": task_id, "state": "TASK_RUNNING"})
        output, _ = child.communicate()
        states = {0: "TASK_FINISHED", -9: "TASK_KILLED"}
        end = {
            "task_id": task_id,
            "state": states.get(child.returncode, "TASK_FAILED"),
            "data": encode_data(output),
            "labels": {"labels": [{"key": "pid", "value": str(os.getpid())}]},
        }
        report(driver, end)

    def killTask(self, driver: MesosExecutorDriver, task_id: Message) -> None:
        self.children[task_id["value"]].kill()

    def frameworkMessage(self, driver: MesosExecutorDriver, data: str) -> None:
        driver.sendFrameworkMessage(data)

    def ignore(self, *arguments: object) -> None:
        """For the callbacks that this executor has no use for."""

    registered = reregistered = disconnected = shutdown = error = ignore


if __name__ == "__main__":
    MesosExecutorDriver(Executor()).run()
