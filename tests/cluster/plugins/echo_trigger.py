from airflow.triggers.base import BaseTrigger, TriggerEvent


class EchoTrigger(BaseTrigger):
    def __init__(self, command):
        super().__init__()
        self.command = command

    def serialize(self):
        return "echo_trigger.EchoTrigger", {"command": self.command}

    async def run(self):
        yield TriggerEvent(self.command)
