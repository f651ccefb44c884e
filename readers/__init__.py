"""Turn a spool or a Chrome trace into a `Trace`."""
