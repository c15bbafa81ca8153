# Warden's image, with the servers that `warden pin` installed.
FROM warden
COPY servers /var/cache/warden/servers
