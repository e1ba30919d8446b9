"""What can go wrong with the service. A compiler failure is a result, and never one of these."""


class PhasemillError(Exception):
    """Phasemill refused a request, or could not serve it."""


class RunClosedError(PhasemillError):
    """The run is cancelled, parked or deleted."""


class UnavailableError(PhasemillError):
    """The binary, the database, the coordinator or the workers are missing."""
