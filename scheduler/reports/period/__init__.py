"""`hotseat report`: what a period of the history shows."""
