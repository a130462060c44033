"""Tests on Celery workers. As a package, the folder can stop its cluster when its last test ends."""
