//! The `outbound` interface.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::Fallible;
use crate::bindings::outbound::{Host, HostReply};
use crate::capability::outbound::{Outgoing, Reply};
use crate::instance::Guest;

impl Host for Guest {
    async fn send(
        &mut self,
        method: String,
        url: String,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
        options: String,
    ) -> Fallible<Resource<Reply>> {
        let sent = match Outgoing::new(&method, &url, &headers, body, &options) {
            Ok(request) => request.send(&self.warden, self.fetches).await,
            Err(error) => Err(error),
        };
        self.fetches += 1;
        self.hand_over_handle(sent)
    }
}

impl HostReply for Guest {
    fn status(&mut self, reply: Resource<Reply>) -> Result<u16> {
        Ok(self.table.get(&reply)?.status())
    }

    fn headers(&mut self, reply: Resource<Reply>) -> Result<Vec<(String, String)>> {
        Ok(self.table.get(&reply)?.headers())
    }

    async fn read(&mut self, reply: Resource<Reply>, most: u32) -> Fallible<Vec<u8>> {
        let bytes = self.table.get_mut(&reply)?.read(most as usize).await;
        self.hand_over(bytes)
    }

    fn drop(&mut self, reply: Resource<Reply>) -> Result<()> {
        self.table.delete(reply)?;
        Ok(())
    }
}
