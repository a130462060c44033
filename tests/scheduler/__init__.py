"""Tests on a running Airflow. As a package, the folder can stop its deployment when its last test ends."""
