"""The data types of the API: enumerations, request bodies and the resources in responses."""
