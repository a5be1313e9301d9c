"""What any daemon's process needs: sockets, a log, timers and a watchdog."""
