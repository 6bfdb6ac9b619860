"""A pymesos scheduler that runs a guaranteed task and a revocable one, and reports what it saw.

The report is one JSON object on stdout: the kinds of resources in each offer, and each task's
updates. It is printed once both tasks have ended.
"""

import argparse
import json
import sys
import threading
from pathlib import Path
from typing import Any

from pymesos import MesosSchedulerDriver

Message = dict[str, Any]

MEMORY_MIB = {"regular": 400, "revocable": 240}
LIVE_STATES = {"TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING"}


def kinds_in(offer: Message) -> list[str]:
    return sorted(
        {"revocable" if "revocable" in r else "regular" for r in offer["resources"]}
    )


def take(offer: Message, amounts: dict[str, float]) -> list[Message]:
    """Echoes the offered resources in smaller amounts, or gives none if any falls short."""
    taken = [
        {**resource, "scalar": {"value": amount}}
        for resource in offer["resources"]
        if (amount := amounts.get(resource["name"]))
        and resource["scalar"]["value"] >= amount
    ]
    return taken if len(taken) == len(amounts) else []


class Scheduler:
    """Launches each command on the first offer of its kind. pymesos names the callbacks."""

    def __init__(self, commands: dict[str, str]) -> None:
        self.waiting = dict(commands)
        self.unfinished = set(commands)
        self.offers: list[list[str]] = []
        self.updates: dict[str, list[Message]] = {kind: [] for kind in commands}
        self.failure: str | None = None
        self.done = threading.Event()

    def resourceOffers(
        self, driver: MesosSchedulerDriver, offers: list[Message]
    ) -> None:
        for offer in offers:
            self.offers.append(kinds_in(offer))
            kind = kinds_in(offer)[0]
            resources = take(offer, {"cpus": 0.5, "mem": MEMORY_MIB[kind]})
            if kind not in self.waiting or not resources:
                driver.declineOffer(offer["id"])
                continue
            task = {
                "name": kind,
                "task_id": {"value": kind},
                "agent_id": offer["agent_id"],
                "resources": resources,
                "command": {"value": self.waiting.pop(kind)},
            }
            driver.launchTasks(offer["id"], [task])

    def statusUpdate(self, driver: MesosSchedulerDriver, status: Message) -> None:
        kind = status["task_id"]["value"]
        self.updates[kind].append(status)
        if status["state"] not in LIVE_STATES:
            self.unfinished.discard(kind)
        if not self.unfinished:
            self.done.set()

    def error(self, driver: MesosSchedulerDriver, message: str) -> None:
        self.failure = message
        self.done.set()

    def ignore(self, *arguments: object) -> None:
        """For the callbacks that this scheduler has no use for."""

    registered = reregistered = disconnected = offerRescinded = processHeartBeat = (
        ignore
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("master", help="HOST:PORT")
    parser.add_argument(
        "credential", type=Path, help="a JSON file with a principal and a secret"
    )
    parser.add_argument("regular", help="the guaranteed task's shell command")
    parser.add_argument("revocable", help="the revocable task's shell command")
    arguments = parser.parse_args()

    scheduler = Scheduler(
        {"regular": arguments.regular, "revocable": arguments.revocable}
    )
    framework = {
        "name": "preemption",
        "user": "nobody",
        "capabilities": [{"type": "REVOCABLE_RESOURCES"}, {"type": "PARTITION_AWARE"}],
    }
    credential = json.loads(arguments.credential.read_text())
    driver = MesosSchedulerDriver(
        scheduler,
        framework,
        arguments.master,
        principal=credential["principal"],
        secret=credential["secret"],
    )
    driver.start()
    scheduler.done.wait()
    driver.stop()
    driver.join()
    print(json.dumps({"offers": scheduler.offers, "updates": scheduler.updates}))
    sys.exit(scheduler.failure)


if __name__ == "__main__":
    main()
