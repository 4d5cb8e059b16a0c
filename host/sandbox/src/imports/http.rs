//! The `http` interface.

use std::time::Duration;

use wasmtime::Result;
use wasmtime::component::Resource;

use super::Fallible;
use crate::bindings::http::{Host, HostRequest, HostResponse};
use crate::exchange::{Head, Request, SharedOutbox};
use crate::instance::Guest;
use crate::{Error, Guard};

type Response = Resource<SharedOutbox>;

impl Host for Guest {}

impl HostRequest for Guest {
    fn method(&mut self, request: Resource<Request>) -> Result<String> {
        Ok(self.table.get(&request)?.method().to_owned())
    }

    fn mount(&mut self, request: Resource<Request>) -> Result<String> {
        Ok(self.table.get(&request)?.mount.clone())
    }

    fn path(&mut self, request: Resource<Request>) -> Result<String> {
        Ok(self.table.get(&request)?.path().to_owned())
    }

    fn query(&mut self, request: Resource<Request>) -> Result<String> {
        Ok(self.table.get(&request)?.query())
    }

    fn headers(&mut self, request: Resource<Request>) -> Result<Vec<(String, String)>> {
        Ok(self.table.get(&request)?.headers())
    }

    fn read(&mut self, request: Resource<Request>, most: u32) -> Fallible<Vec<u8>> {
        Ok(Ok(self.table.get_mut(&request)?.read(most as usize)))
    }

    fn drop(&mut self, request: Resource<Request>) -> Result<()> {
        self.table.delete(request)?;
        Ok(())
    }
}

impl HostResponse for Guest {
    fn start(
        &mut self,
        response: Response,
        status: u16,
        headers: Vec<(String, String)>,
    ) -> Fallible<()> {
        let outbox = self.table.get(&response)?;
        let head = Head::new(status, &headers, self.plugin().is_own());
        let head = head.inspect_err(|_| self.warden.note(Guard::Contract));
        let started = head.and_then(|head| outbox.start(head));
        Ok(started.map_err(|fault| self.broke_contract(&fault)))
    }

    async fn write(&mut self, response: Response, bytes: Vec<u8>) -> Fallible<()> {
        let outbox = self.table.get(&response)?.clone();
        outbox.wait_for_room().await;
        Ok(outbox
            .write(bytes, false)?
            .map_err(|fault| self.broke_contract(&fault)))
    }

    fn finish(&mut self, response: Response, bytes: Vec<u8>) -> Fallible<()> {
        let written = self.table.get(&response)?.write(bytes, true)?;
        Ok(written.map_err(|fault| self.broke_contract(&fault)))
    }

    fn keep_alive(&mut self, response: Response, bytes: Vec<u8>, every_ms: u32) -> Result<()> {
        let every = Duration::from_millis(every_ms.into());
        self.table.get(&response)?.keep_alive(bytes, every)
    }

    fn on_abort(&mut self, response: Response, bytes: Vec<u8>) -> Result<()> {
        self.table.get(&response)?.on_abort(bytes)
    }

    fn drop(&mut self, response: Response) -> Result<()> {
        self.table.delete(response)?;
        Ok(())
    }
}

impl Guest {
    fn broke_contract(&self, fault: &str) -> Error {
        Error::plugin_failed(self.plugin().name(), Guard::Contract, fault)
    }
}
