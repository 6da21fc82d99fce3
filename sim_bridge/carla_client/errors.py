"""Errors that the parent process raises again as their counterparts in `scenemill.errors`."""


class ClientError(Exception):
    pass


class ClientInputError(ClientError):
    pass


class ClientTransientError(ClientError):
    pass
