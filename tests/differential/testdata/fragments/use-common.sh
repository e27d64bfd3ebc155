use-caches
