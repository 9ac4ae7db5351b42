"""The monitor: what is normal for a stream, each sample's score, and the incidents that scores add up to."""
