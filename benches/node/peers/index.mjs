// The peers are a package of their own, so that only `make bench` installs them.
export { default as fastifyRateLimit } from "@fastify/rate-limit";
export { memoryStore as hitlimitStore } from "@joint-ops/hitlimit/stores/memory";
export { MemoryStore, rateLimit as expressRateLimit } from "express-rate-limit";
export { Redis } from "ioredis";
export { RedisStore } from "rate-limit-redis";
export { RateLimiterRedis } from "rate-limiter-flexible";
