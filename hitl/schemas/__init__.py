"""The shapes that cross the system's edge: enumerations, resources and request bodies."""
