"""The front end for index notation, with schedules."""
