"""From a log to repros: sample, lines, failure, match."""
