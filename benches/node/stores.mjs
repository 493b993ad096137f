// Each contender as a function that decides a batch of keys and returns how many it admitted.
// Each has a loop of its own, so that the JIT specialises it.
import { Limiter } from "tidegate";
import { hitlimitStore, MemoryStore } from "./peers/index.mjs";

export const stores = {
  ours({ rule }) {
    const limiter = new Limiter(rule);
    return (keys) => {
      let admitted = 0;
      for (const key of keys) if (limiter.allow(key).allowed) admitted++;
      return admitted;
    };
  },
  "express-rate-limit"({ limit, windowMs }) {
    const store = new MemoryStore();
    store.init({ windowMs });
    // Its store answers only through a promise.
    return async (keys) => {
      let admitted = 0;
      for (const key of keys) if ((await store.increment(key)).totalHits <= limit) admitted++;
      return admitted;
    };
  },
  hitlimit({ limit, windowMs }) {
    const store = hitlimitStore();
    return (keys) => {
      let admitted = 0;
      for (const key of keys) if (store.hit(key, windowMs, limit).count <= limit) admitted++;
      return admitted;
    };
  },
};
