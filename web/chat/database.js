// IndexedDB as promises: one table of chats, by id.

import { FORMAT_VERSION } from "./archive.js";

const TABLE = "chats";

export class Database {
  /** @type {Promise<IDBDatabase>} */
  #opened = new Promise((resolve, reject) => {
    const request = indexedDB.open("terrace", FORMAT_VERSION);
    request.onupgradeneeded = () => request.result.createObjectStore(TABLE, { keyPath: "id" });
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      // Or a later version of the page, in another tab, would wait for this one for ever.
      request.result.onversionchange = () => request.result.close();
      resolve(request.result);
    };
  });

  /** @returns {Promise<unknown[]>} */
  getAll() {
    return this.#transact("readonly", (table) => table.getAll());
  }

  /**
   * @param {string} id
   * @returns {Promise<unknown>}
   */
  get(id) {
    return this.#transact("readonly", (table) => table.get(id));
  }

  /**
   * Replaces a record with what `revise` makes of it. No other tab can write in between.
   * @param {string} id
   * @param {(stored: unknown) => object} revise
   */
  async update(id, revise) {
    await this.#transact("readwrite", (table) => {
      const request = table.get(id);
      request.onsuccess = () => table.put(revise(request.result));
      return request;
    });
  }

  /** @param {string} id */
  async delete(id) {
    await this.#transact("readwrite", (table) => table.delete(id));
  }

  /**
   * @template T
   * @param {IDBTransactionMode} mode
   * @param {(table: IDBObjectStore) => IDBRequest<T>} work
   * @returns {Promise<T>}
   */
  async #transact(mode, work) {
    const transaction = (await this.#opened).transaction(TABLE, mode);
    const request = work(transaction.objectStore(TABLE));
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
    });
  }
}
