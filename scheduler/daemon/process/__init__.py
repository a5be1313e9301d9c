"""What any daemon's process needs: sockets, a log and a watchdog."""
