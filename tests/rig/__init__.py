"""Real servers, a real Airflow, and the helpers that the tests share."""
