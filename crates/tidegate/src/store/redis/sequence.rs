//! Encodes several steps as the one argument that `lua/sequence.lua` reads.

use super::encode::{StepTime, encode_replay, encode_sequence_header};
use crate::store::backlog::Batch;

pub(super) struct SequenceEncoder(Vec<u8>);

impl SequenceEncoder {
    pub fn new(time: StepTime, key_count: usize) -> Self {
        Self(encode_sequence_header(time, key_count))
    }

    /// Adds `batch` for the call's key at `key_index`.
    pub fn write_batch(&mut self, key_index: usize, batch: &Batch) {
        let mut payload = batch.id.to_le_bytes().to_vec();
        for step in &batch.steps {
            write_with_length(&mut payload, &encode_replay(step, batch.is_override));
        }
        self.write_item(b'b', key_index, &payload);
    }

    pub fn write_step(&mut self, step: &[u8]) {
        self.write_item(b's', 0, step);
    }

    /// Adds a `step` whose reply is empty if it fails.
    pub fn write_optional_step(&mut self, step: &[u8]) {
        self.write_item(b'o', 0, step);
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    fn write_item(&mut self, kind: u8, key_index: usize, payload: &[u8]) {
        self.0.push(kind);
        self.0.extend((key_index as u32).to_le_bytes());
        write_with_length(&mut self.0, payload);
    }
}

fn write_with_length(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.extend((bytes.len() as u32).to_le_bytes());
    buffer.extend(bytes);
}
