from airflow.plugins_manager import AirflowPlugin


class RefpassPlugin(AirflowPlugin):
    name = "refpass"
